"""How many sets of a workload fit: node filters, the packer, and ResourceQuota."""
