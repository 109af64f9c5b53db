// Relays each connection to a target. usage: relay PORT TARGET_ADDRESS TARGET_PORT
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func pour(from, to net.Conn) {
	_, err := io.Copy(to, from)
	check(err)
	check(to.(*net.TCPConn).CloseWrite())
}

func main() {
	listener, err := net.Listen("tcp", ":"+os.Args[1])
	check(err)
	fmt.Println("listening")
	for {
		client, err := listener.Accept()
		check(err)
		origin, err := net.Dial("tcp", os.Args[2]+":"+os.Args[3])
		check(err)
		go pour(client, origin)
		go pour(origin, client)
	}
}
