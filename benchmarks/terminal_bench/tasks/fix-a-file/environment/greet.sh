ehco Hello
