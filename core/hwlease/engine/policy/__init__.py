"""Which request may be granted now, and which must wait. These functions take no lock and open no file."""
