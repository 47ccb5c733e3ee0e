//go:build bench

package bench

import (
	"fmt"
	"slices"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// inTurn runs the scripts one after another, for so many rounds, and gives the times of each.
func inTurn(t *testing.T, s sandbox, scripts []script, rounds int, between func()) []times {
	each := make([]times, len(scripts))
	for range samples(rounds) {
		for i, script := range scripts {
			each[i] = append(each[i], measure(1, between, func() { s.exec(script.command, script.want) })...)
			if script.image != "" {
				checkPlot(t, s.fetch(script.image))
				s.exec("rm "+script.image, "")
			}
		}
	}
	return each
}

func TestScripts(t *testing.T) {
	service := serviceOf(t, harness.Start(t, defaultPool))
	service.awaitPool()
	ours, theirs := service.create(api.CreateRequest{}), newBaseline(t, service.daemon).create()
	defer theirs.delete()
	for _, s := range []sandbox{ours, theirs} {
		s.exec("mkdir project reports", "")
		for path, content := range workspace {
			s.write(path, content)
		}
	}
	for _, row := range []struct {
		what                   string
		scripts                []script
		rounds, baselineRounds int
		between                func()
		goal                   float64
	}{
		{"exec of a pandas script, 0.5 s apart", pandasScripts, 3, 1, settle, 30},
		{"exec of a pandas script, back to back", pandasScripts, 8, 1, nil, 12},
		{"exec of `python3 -c`, standard library only, 0.5 s apart", smallScripts, 3, 2, settle, 4},
		{"exec of `python3 -c`, standard library only, back to back", smallScripts, 20, 8, nil, 2},
		{"exec of a script that saves a plot, 0.5 s apart", plotScripts, 3, 1, settle, 12},
	} {
		if testing.Short() && row.between == nil {
			continue
		}
		awaitIdleHost(t)
		fast := inTurn(t, ours, row.scripts, row.rounds, row.between)
		settle()
		plain := inTurn(t, theirs, row.scripts, row.baselineRounds, row.between)
		compare(row.what, slices.Concat(fast...), slices.Concat(plain...), row.goal)
		// The row's median would hide a script that gains nothing.
		for i, script := range row.scripts {
			byScript.add(row.what, script.name, fmt.Sprintf("%.1f", fast[i].median()), fmt.Sprintf("%.0f", plain[i].median()),
				fmt.Sprintf("%.1f", plain[i].median()/fast[i].median()))
		}
	}
}

// agentJob is an agent's whole use of a sandbox. It gives the plot, whose download is part of the job.
func agentJob(create func() sandbox, analysis, plot script, file string) string {
	s := create()
	defer s.delete()
	for _, path := range []string{"sales.csv", "notes.txt", file} {
		s.write(path, workspace[path])
	}
	for _, script := range slices.Concat(smallScripts[:4], []script{analysis, plot}) {
		s.exec(script.command, script.want)
	}
	return s.fetch(plot.image)
}

func TestAgentJob(t *testing.T) {
	service := serviceOf(t, harness.Start(t, defaultPool))
	baseline := newBaseline(t, service.daemon)
	variants := []struct {
		analysis, plot script
		file           string
	}{
		{pandasScripts[0], plotScripts[2], "revenue.py"},
		{pandasScripts[3], plotScripts[0], "sine.py"},
		{pandasScripts[4], plotScripts[3], "revenue.py"},
	}
	jobs := func(rounds int, between func(), create func() sandbox) (ts times) {
		for range samples(rounds) {
			for _, v := range variants {
				var plot string
				ts = append(ts, measure(1, between, func() { plot = agentJob(create, v.analysis, v.plot, v.file) })...)
				checkPlot(t, plot)
			}
		}
		return ts
	}
	ours := jobs(3, service.awaitPool, service.sandbox)
	awaitIdleHost(t)
	compare("an agent's job: create, 3 writes, 4 small scripts, pandas, a plot and its download, delete", ours, jobs(1, settle, baseline.sandbox), 12)
}
