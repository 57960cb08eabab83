package registry

// OptionalNumber is a column of integers, with a text for the objects that have none.
func OptionalNumber[T Object](name, description, absent string, cell func(T) *int32) Column[T] {
	return column(name, "string", description, func(obj T) any {
		if number := cell(obj); number != nil {
			return int64(*number)
		}
		return absent
	})
}
