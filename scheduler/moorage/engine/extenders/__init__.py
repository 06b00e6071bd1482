"""What HTTP extenders add to an attempt. The calls themselves are made by the driver."""
