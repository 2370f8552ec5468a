# shellcheck shell=bash
# softib's profiles of real drivers. As soak cases these stay out of the gate. The suite
# softib-clients runs them, for `scripts/test --all`.

# The component cannot yet connect on irdma or mana, so those two have no case.
for driver in bnxt_re bond unlike; do
    soak_case 150 "driver-$driver" --profile "$driver" -- \
        checks 4 sizes flood=5000 collectives windows atomics=10
    soak_case 150 "driver-$driver-chaos" --bare -- \
        chaos_traffic 6 "--profile $driver --adapters 2 --chaos 41 --chaos-rate 5"
done
