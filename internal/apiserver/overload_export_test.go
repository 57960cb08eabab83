package apiserver

// ShrinkLanes lets a few requests overload the server. None may be running.
func (s *Server) ShrinkLanes(seats int) {
	s.lanes = lanes{newLane(seats), newLane(seats), newLane(seats), newLane(seats), newLane(seats)}
}

// Running counts the requests that hold a seat, and the streams.
func (s *Server) Running() (n int) {
	for _, l := range []*lane{s.lanes.heartbeats, s.lanes.reads, s.lanes.writes, s.lanes.lists, s.lanes.bulky} {
		l.mu.Lock()
		for _, share := range l.shares {
			n += share.held
		}
		l.mu.Unlock()
	}
	s.streams.mu.Lock()
	defer s.streams.mu.Unlock()
	for _, streams := range s.streams.byUser {
		n += streams
	}
	return n
}
