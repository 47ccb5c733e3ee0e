package server

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	maxScrapes    = 8
	scrapeTimeout = 30 * time.Second
)

// NewMetricsServer gives a server that answers GET /metrics to anyone, and nothing else.
func NewMetricsServer(metrics prometheus.Gatherer, log *slog.Logger) *http.Server {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	srv := NewHTTPServer(routes, log)
	srv.WriteTimeout = scrapeTimeout
	return srv
}
