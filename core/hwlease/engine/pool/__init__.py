"""Pool and Lease: joins discovery, leasing, energy and jobs. Schedulers and the command line call this."""
