"""Work on a whole home: projects, repair, upgrades, dump and restore, erasure, and the controls on refreshes."""
