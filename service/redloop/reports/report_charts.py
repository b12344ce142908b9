from redloop.figures import percent as percent
