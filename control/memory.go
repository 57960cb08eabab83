package control

// A Memory is a note from one pass over an object to the next, for what the API has no field for, such
// as a back-off. A restart loses it, and a later object of the same name does not inherit it.
type Memory struct{ note any }

// Remember makes a Memory, to put into a Plan. Nobody may change the note afterwards.
func Remember[M any](note M) Memory { return Memory{note} }

// Recall returns the note of the object's latest plan, whether or not that plan's writes were made.
func Recall[M any](v View) (note M, found bool) {
	note, found = v.pass.memory.note.(M)
	return note, found
}

// Remembering replaces the plan's Memory once the write is made. It is for a write whose object may be
// gone again before the next pass can see it.
func (w Write) Remembering(memory Memory) Write {
	w.memory = &memory
	return w
}
