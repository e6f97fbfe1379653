"""Every use of a private torch name. Check these modules first after an upgrade of torch."""
