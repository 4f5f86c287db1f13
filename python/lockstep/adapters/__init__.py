"""What stands between Lightning's objects and the engine's loops.

Only these modules use Lightning's private names, and they import all of Lightning through
`lightning_names`.
"""
