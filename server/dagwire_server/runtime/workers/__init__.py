"""Workers: their streams at this replica, and the attempts that its runs have given them."""
