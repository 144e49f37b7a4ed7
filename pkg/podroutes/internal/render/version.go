package render

import (
	"github.com/multiroute-ccm/multiroute/pkg/internal/version"
	"github.com/multiroute-ccm/multiroute/pkg/podroutes/internal/snapshot"
)

type versionReport struct {
	Plugin      string              `json:"plugin"`
	Controllers []controllerVersion `json:"controllers,omitempty"`
}

type controllerVersion struct {
	Workload string `json:"workload"`
	Image    string `json:"image"`
	Routes   bool   `json:"routes"`
}

// Version shows the plugin's version, and the image of each controller.
func Version(workloads []snapshot.Workload) Report {
	r := &versionReport{Plugin: version.Multiroute()}
	for _, w := range workloads {
		r.Controllers = append(r.Controllers, controllerVersion{w.Name, w.Image, w.Routes})
	}
	return r
}

func (r *versionReport) text(p *page) {
	p.line(plain, "Plugin:     %s", r.Plugin)
	for _, c := range r.Controllers {
		if !c.Routes {
			c.Workload += ", routes off"
		}
		p.item(plain, "Controller: ", c.Image+" ("+c.Workload+")")
	}
}
