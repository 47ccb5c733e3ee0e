package e2b

type processCore interface{}

var processRoutes []Route
