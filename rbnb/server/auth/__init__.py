"""Who makes a call (`authentication`), and whether they may (`authorization`)."""
