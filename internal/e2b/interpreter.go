package e2b

type interpreterCore interface{}

var interpreterRoutes []Route
