"""The public objects, and the routing of each call to a back end."""
