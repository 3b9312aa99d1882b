"""Admission control: which request runs when, and in which process.

`dispatcher` holds the client connections and runs no view. `scheduler` gives each request a slot,
`pool` a process, and `handler` runs Django in that process and measures what the request costs.
"""
