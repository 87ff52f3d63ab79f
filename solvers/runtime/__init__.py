"""What every solver runs on: stopping rules, progress reports, threads, processes and compilation."""
