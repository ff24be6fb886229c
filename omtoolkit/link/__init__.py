"""Talking to a board that runs `net_link.c`, or to a stand-in for one."""
