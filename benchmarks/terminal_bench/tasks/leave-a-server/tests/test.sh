#!/bin/bash
port=$(</app/port)
[[ $port =~ ^[0-9]+$ && $(curl -s --noproxy "*" "http://127.0.0.1:$port/") == "It works." ]]
echo $((! $?)) >/logs/verifier/reward.txt
