package modbus

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// maxRegisters is the most that one reply can hold.
const maxRegisters = 125

// function is a function code.
type function byte

const (
	readCoils function = iota + 1
	readDiscreteInputs
	readHoldingRegisters
	readInputRegisters

	// exceptionFlag is set in the function code of a refusal.
	exceptionFlag = 0x80
)

func (f function) readsBits() bool { return f <= readDiscreteInputs }

func (f function) String() string {
	return [...]string{"coil", "discrete input", "holding register", "input register"}[f-readCoils]
}

// span is a range of addresses in one table.
type span struct {
	function     function
	start, count int
}

func (s span) end() int { return s.start + s.count }

func (s span) String() string {
	if s.count == 1 {
		return fmt.Sprintf("%s %d", s.function, s.start)
	}
	return fmt.Sprintf("%ss %d to %d", s.function, s.start, s.end()-1)
}

// appendRequest adds the unit id and the request, which both framings carry alike.
func (s span) appendRequest(dst []byte, unit byte) []byte {
	dst = binary.BigEndian.AppendUint16(append(dst, unit, byte(s.function)), uint16(s.start))
	return binary.BigEndian.AppendUint16(dst, uint16(s.count))
}

func (s span) dataBytes() int {
	if s.function.readsBits() {
		return (s.count + 7) / 8
	}
	return 2 * s.count
}

// data gives the registers or bits of a reply, which starts at its function code.
func (s span) data(reply []byte) ([]byte, error) {
	switch n := s.dataBytes(); {
	case len(reply) == 2 && reply[0] == byte(s.function)|exceptionFlag:
		return nil, exception(reply[1])
	case len(reply) != 2+n || reply[0] != byte(s.function) || int(reply[1]) != n:
		return nil, errGarbled
	}
	return reply[2:], nil
}

// These errors, and an exception, cost one request. Any other ends the connection.
var (
	errNoReply = errors.New("no reply in time")
	errGarbled = errors.New("the reply is damaged or does not fit the request")
)

// exception is a device's refusal.
type exception byte

const (
	illegalFunction exception = 1
	illegalAddress  exception = 2
	illegalValue    exception = 3
	deviceFailure   exception = 4
	stillWorking    exception = 5
	deviceBusy      exception = 6
	negativeAck     exception = 7
	memoryParity    exception = 8
	noGatewayPath   exception = 10
	noGatewayReply  exception = 11
)

func (e exception) Error() string {
	meaning := "not a standard one"
	switch e {
	case illegalFunction:
		meaning = "the device does not have this table"
	case illegalAddress:
		meaning = "illegal data address"
	case illegalValue:
		meaning = "illegal data value"
	case deviceFailure:
		meaning = "device failure"
	case stillWorking:
		meaning = "the device needs more time for the request"
	case negativeAck:
		meaning = "negative acknowledge"
	case memoryParity:
		meaning = "a parity error in the device's memory"
	case deviceBusy:
		meaning = "the device is busy"
	case noGatewayPath:
		meaning = "the gateway has no path to this unit"
	case noGatewayReply:
		meaning = "the gateway got no reply from this unit"
	}
	return fmt.Sprintf("exception %d, %s", byte(e), meaning)
}
