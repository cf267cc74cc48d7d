"""Drawing or correcting any structure from points, boxes and scribbles."""
