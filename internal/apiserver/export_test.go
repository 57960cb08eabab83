package apiserver

import (
	"github.com/setpoint/setpoint/internal/apiserver/overload"
)

// SetSeats lets a few requests overload the server. None may be running.
func (s *Server) SetSeats(n int) {
	s.limiter = overload.NewLimiter(overload.Seats{Heartbeats: n, Reads: n, Writes: n, Lists: n, LargeBodies: n, Levels: overload.DefaultSeats().Levels})
}

// Running counts the requests that hold a seat, and the streams.
func (s *Server) Running() int { return s.limiter.InFlight() }
