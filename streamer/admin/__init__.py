"""Work on a whole home: projects, repair, upgrades, dumps, erasure, and the controls that hold tables back."""
