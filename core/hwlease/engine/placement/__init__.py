"""Which devices and CPUs a request gets. These functions take no lock and open no file."""
