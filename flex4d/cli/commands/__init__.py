"""One module for each command.

Heavy imports wait inside the functions, or behind the lazy names of `flex4d`, so that --help answers at once. The input
and the rig are opened before anything that loads torch, so that a mistake in them is refused at once too.
"""
