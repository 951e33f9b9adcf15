#!/bin/bash
[[ $(bash /app/greet.sh) == Hello ]]
echo $((! $?)) >/logs/verifier/reward.txt
