"""What `diji.load` returns, and the jobs that it does."""
