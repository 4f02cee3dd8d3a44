// Package opcua is the source that subscribes to, or polls, the values of an OPC UA server.
//
// A value is stored only with the status that the server gave it, and never with
// a bad one. No credential is sent before the server has shown that it holds a
// trusted certificate, unless the user turned security off.
//
// The library supplies the encoding and the algorithms. The secure channel and
// the session are made here. The library's own need a bare socket, take whichever
// certificate a server presents, and read in a goroutine that a server can make
// panic, which would end the process.
package opcua
