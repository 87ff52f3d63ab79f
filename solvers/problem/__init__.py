"""The one problem representation: a campaign compiled into arrays, and the conversions to and from schedules."""
