package e2b

type fileCore interface{}

var fileRoutes []Route
