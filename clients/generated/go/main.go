// Runs the flow `hello` on the server at the given URL, and prints its output.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	tenfour "hello/client"
)

func main() {
	config := tenfour.NewConfiguration()
	config.Servers = tenfour.ServerConfigurations{{URL: os.Args[1]}}
	api := tenfour.NewAPIClient(config).DefaultAPI
	ctx := context.WithValue(context.Background(), tenfour.ContextAccessToken, os.Getenv("TENFOUR_TOKEN"))

	params := tenfour.NewRunParams("hello")
	params.Input = map[string]interface{}{"names": []string{"Go"}}
	run, _, err := api.Run(ctx).RunParams(*params).Execute()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(run.Output)
}
