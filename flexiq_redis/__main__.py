from flexiq_redis.cli import main

main(prog_name="flexiq-redis")
