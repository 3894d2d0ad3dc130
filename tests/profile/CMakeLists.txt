qfuse_add_test(profile_test
  SOURCES analysis_test.cc command_test.cc input_test.cc prediction_test.cc running_test.cc
  LIBRARIES qfuse_profile fmt::fmt nlohmann_json::nlohmann_json)
