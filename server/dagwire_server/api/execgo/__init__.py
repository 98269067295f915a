"""The HTTP contract of ExecGo, whose tasks are the nodes of runs that carry a label."""
