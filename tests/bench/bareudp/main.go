// Command bareudp is what the udp sink is measured against. It sends each line
// of a file as a datagram.
package main

import (
	"bufio"
	"log"
	"net"
	"os"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: bareudp ADDRESS FILE")
	}
	conn, err := net.Dial("udp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	file, err := os.Open(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	for lines := bufio.NewReaderSize(file, 64<<10); ; {
		line, err := lines.ReadSlice('\n')
		if err != nil {
			return // The receiver notices a line that is missing.
		}
		if _, err := conn.Write(line); err != nil {
			log.Fatal(err)
		}
	}
}
