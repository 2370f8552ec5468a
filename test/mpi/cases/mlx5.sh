# shellcheck shell=bash
# The component on the real libibverbs and libmlx5, with the firmware's promise of order and without.

test_case mlx5-data --both-series --provider mlx5 -- \
    on_mlx5 rings checks 2 sizes flood=5000 datatypes
test_case mlx5-data-no-rings --provider mlx5 --promise-order no -- \
    on_mlx5 no-rings checks 2 sizes flood=5000 datatypes

# mlx5_cases rings|no-rings SEED OPTION...: as soak cases these stay out of the gate. The suite
# softib-clients runs them, for `scripts/test --all`.
mlx5_cases() {
    local rings=$1 seed=$2 mlx5=(--provider mlx5 "${@:3}")
    soak_case 150 "mlx5-memory-$rings" "${mlx5[@]}" -- \
        on_mlx5 "$rings" checks 4 collectives read-only remap fork
    soak_case 150 "mlx5-one-sided-$rings" "${mlx5[@]}" -- \
        on_mlx5 "$rings" one_sided hardware 4 windows atomics=20
    soak_case 150 "mlx5-threads-$rings" "${mlx5[@]}" -- on_mlx5 "$rings" checks 4 threads=5
    soak_case 150 "mlx5-roce-$rings" "${mlx5[@]}" --profile roce -- \
        on_mlx5 "$rings" checks 2 sizes flood=5000
    soak_case 150 "mlx5-apm-$rings" "${mlx5[@]}" --ports 2 -- \
        on_mlx5 "$rings" flaps 2 flap_port --messages
    soak_case 150 "mlx5-chaos-$rings" --bare -- \
        chaos_traffic 6 "${mlx5[*]} --adapters 2 --chaos $seed --chaos-rate 5"
}
mlx5_cases rings 31
mlx5_cases no-rings 32 --promise-order no

# XRC never has rings.
soak_case 150 mlx5-xrc-data --provider mlx5 -- on_mlx5 no-rings over_xrc xrc_data
soak_case 150 mlx5-xrc-one-sided --provider mlx5 -- on_mlx5 no-rings over_xrc xrc_one_sided

# on_mlx5 rings|no-rings FUNCTION ARGUMENT...
on_mlx5() {
    "${@:2}"
    expect_used bytes_mlx5_0:1
    expect "the number of doorbells" "$(fabric_count doorbells)" -gt 0
    if [ "$1" = rings ]; then
        expect_used ring_sends
    else
        expect_total ring_sends -eq 0
    fi
}
