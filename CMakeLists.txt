# Builds the 3D Slicer extension. The Extensions Index requires this file at the repository's root.
cmake_minimum_required(VERSION 3.20.6...3.28.0 FATAL_ERROR)

project(RetinaVessels)

set(EXTENSION_CONTRIBUTORS "The Retina Vessels project")
set(EXTENSION_DESCRIPTION "Correct the vessels that a Retina Vessels server finds in fundus photographs.")
set(EXTENSION_LICENSE_FILE ${CMAKE_CURRENT_SOURCE_DIR}/LICENSE)
set(EXTENSION_README_FILE ${CMAKE_CURRENT_SOURCE_DIR}/README.md)
set(EXTENSION_DEPENDS "NA")

# The index also requires URLs. They point into the GitHub repository that this clone came from.
execute_process(
  COMMAND git remote get-url origin
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  OUTPUT_VARIABLE origin_url OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET
  )
string(REGEX REPLACE "\\.git$" "" origin_url "${origin_url}")
if(origin_url MATCHES "github\\.com[:/]([^/]+/[^/]+)")
  set(raw_url "https://raw.githubusercontent.com/${CMAKE_MATCH_1}/HEAD")
  set(EXTENSION_HOMEPAGE "https://github.com/${CMAKE_MATCH_1}")
  set(EXTENSION_ICONURL "${raw_url}/slicer_extension/RetinaVessels/Resources/Icons/RetinaVessels.png")
  set(EXTENSION_SCREENSHOTURLS "${raw_url}/docs/images/panel.jpg ${raw_url}/docs/images/tools.jpg")
endif()

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(slicer_extension/RetinaVessels)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
