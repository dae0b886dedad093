"""`clear-hpv ui`: the web servers, and the gate in front of them."""
