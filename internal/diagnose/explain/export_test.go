package explain

var Headings = headings
