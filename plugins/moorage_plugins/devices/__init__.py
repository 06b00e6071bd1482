"""What DynamicResources is made of: the devices there are, who has them, and how claims get theirs."""
