package features

var followed, harmless, alwaysOn, alwaysOff []Feature
