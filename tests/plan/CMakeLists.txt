titan_test(plan LINKS titan_plan)
# A second, simpler simulation to compare with.
target_sources(plan_test PRIVATE ../pipeline/timeline.cc)
