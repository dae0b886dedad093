"""What runs the steps: their graph, a cohort's snapshot and plan, its status, and the workers."""
