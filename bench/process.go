//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// A process is a process ID. Its resource usage is read from /proc, and is 0 once it is gone.
type process int

func (p process) stat() []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p))
	return strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
}

func (p process) hasEnded() bool {
	stat := p.stat()
	return len(stat) == 0 || stat[0] == "Z"
}

// cpu returns the user and system time, in seconds.
func (p process) cpu() (seconds float64) {
	const user, system, ticksPerSecond = 11, 12, 100
	if stat := p.stat(); len(stat) > system {
		for _, field := range stat[user : system+1] {
			ticks, _ := strconv.ParseFloat(field, 64)
			seconds += ticks / ticksPerSecond
		}
	}
	return seconds
}

// memory returns the value of a line of /proc/PID/status, in MiB.
func (p process) memory(line string) float64 {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p))
	_, value, _ := strings.Cut(string(text), line+":")
	var kib float64
	_, _ = fmt.Sscan(value, &kib)
	return kib / 1024
}

func (p process) resident() float64 { return p.memory("VmRSS") }

func (p *controlPlane) total(of func(process) float64) (sum float64) {
	for _, member := range p.processes {
		sum += of(member)
	}
	return sum
}
