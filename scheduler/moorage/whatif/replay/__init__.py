"""`moorage replay`: a trace of jobs, played through the engine on a simulated clock."""
