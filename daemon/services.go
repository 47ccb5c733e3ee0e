package daemon

import "github.com/llm-sandbox/llm-sandbox/api"

// checkServices refuses services that an owner may not have.
func (d *Daemon) checkServices(owner string, services []api.Service) error {
	for _, service := range services {
		if err := d.checkServiceRight(owner, service.Name); err != nil {
			return err
		}
	}
	return nil
}
