"""`kubefedctl dashboard`: a live, read-only web page of the fleet, served on loopback.

`server.py` guards and streams what `pages.py` makes of the watched host. The browser only puts
the parts of a page in their places.
"""
