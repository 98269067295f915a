"""Workers: their streams at this server, and the attempts that its runs have given them."""
