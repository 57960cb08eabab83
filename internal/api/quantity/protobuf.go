package quantity

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of messages that no Go type describes.
const (
	quantityText = 1
	entryValue   = 2 // in an entry of a map

	envelopeType, envelopeRaw = 1, 2 // in a runtime.Unknown
	typeAPIVersion, typeKind  = 1, 2 // in a runtime.TypeMeta
)

var errMalformed = errors.New("the protobuf message is malformed")

// checkProtobuf descends only into the fields that lead to quantities, and allocates nothing.
func (s *shape) checkProtobuf(message []byte) error {
	if s == nil {
		return nil
	}
	return eachField(message, func(number protowire.Number, value []byte) error {
		switch {
		case s.isQuantity && number == quantityText && isHuge(string(value)):
			return ErrOutOfRange
		case s.values != nil && number == entryValue:
			return s.values.checkProtobuf(value)
		}
		for _, f := range s.fields {
			if f.number == number {
				return f.checkProtobuf(value)
			}
		}
		return nil
	}, s.values != nil)
}

// eachField visits the length-delimited fields of a message. It refuses all that the generated decoders might read
// in another way. They ignore the wire types in an entry of a map, so there it takes only length-delimited fields.
func eachField(message []byte, visit func(protowire.Number, []byte) error, isMapEntry bool) error {
	for len(message) > 0 {
		number, wireType, n := protowire.ConsumeTag(message)
		if n < 0 || wireType == protowire.StartGroupType || isMapEntry && wireType != protowire.BytesType {
			return errMalformed
		}
		message = message[n:]
		n = protowire.ConsumeFieldValue(number, wireType, message)
		if n < 0 {
			return errMalformed
		}
		if wireType == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message)
			if err := visit(number, value); err != nil {
				return err
			}
		}
		message = message[n:]
	}
	return nil
}

// An envelope is what Kubernetes wraps a protobuf message in.
type envelope struct{ apiVersion, kind, message []byte }

// openEnvelope takes the last of each field, as the generated decoder does.
func openEnvelope(body []byte) (e envelope, err error) {
	const magic = "k8s\x00"
	if len(body) < len(magic) || string(body[:len(magic)]) != magic {
		return e, nil // the decoder reports the missing magic number
	}
	readType := func(number protowire.Number, value []byte) error {
		switch number {
		case typeAPIVersion:
			e.apiVersion = value
		case typeKind:
			e.kind = value
		}
		return nil
	}
	err = eachField(body[len(magic):], func(number protowire.Number, value []byte) error {
		switch number {
		case envelopeType:
			return eachField(value, readType, false)
		case envelopeRaw:
			e.message = value
		}
		return nil
	}, false)
	return e, err
}
