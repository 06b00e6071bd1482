"""What is wrong with where pods run, and which moves mend it. It serves `audit`, the daemon and plugins alike."""
